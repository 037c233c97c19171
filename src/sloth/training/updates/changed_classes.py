"""Teaching a kept model its new and merged classes, without touching what it knows of the others."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.examples import Examples
from sloth.data.splits.subsets import sample_rows
from sloth.models.heads import PROTOTYPE_SCALE, DenseHead, Head, PrototypeHead, joined
from sloth.models.store.saved import SavedModel
from sloth.models.store.updating import carry_over, class_rows, set_class_rows
from sloth.models.tasks import ClassTask
from sloth.models.tasks.weighting import class_memberships, normalized_weights
from sloth.runtime.labels import Label
from sloth.training.updates.earlier_model import EarlierTask

MOST_ROWS = 20_000  # that a head is fitted on
STAND_INS = 20  # rows that are made up for a class that the file lacks
HEAD_PENALTY = 0.02  # the L2 penalty on a new class's weights, for vectors of length 1
PROTOTYPE_PENALTY = 0.5  # on a new prototype's squared distance from its class's mean
MERGE_PENALTY = 1.0  # the ridge penalty on the correction of a merged class
# The standard deviations of the priors on a baseline's weight, around 1, and on the new classes' bias.
WEIGHT_SPREAD = 2.0
BIAS_SPREAD = 4.0


def fit_changed_classes(model: SavedModel, old_head: Head, change: EarlierTask, rows: Examples) -> None:
    """Adapt an earlier model's head to changed classes, fitting only the new and the merged ones.

    Args:
        model: The earlier encoder under a head for the new classes, which is changed in place.
        old_head: The earlier head.
        change: The task before and after.
        rows: The labelled rows to fit on.
    """
    name = change.new.name
    encoder = model.encoder
    head = encoder.head(name)
    task = encoder.tasks[name]
    assert isinstance(task, ClassTask)
    carry_over(old_head, head, task, change.shared)

    rows = sample_rows(rows, MOST_ROWS)
    vectors = torch.from_numpy(model.vectors(model.layout(name), rows.texts)).to(encoder.device)
    targets = task.targets(rows.labels or [])
    weights = normalized_weights(rows)
    if isinstance(head, PrototypeHead):
        memberships = class_memberships(task, rows).to(encoder.device)
        head.start_from(vectors, task.one_hot(targets).to(encoder.device), memberships)
        if change.added:
            _fit_new_prototypes(head, F.normalize(vectors).cpu(), targets, weights, change)
        return

    assert isinstance(head, DenseHead) and isinstance(old_head, DenseHead)
    with torch.no_grad():
        features = head.hidden(joined(vectors, head.join)).cpu()
    layer = _with_merged_rows(class_rows(head).cpu(), class_rows(old_head).cpu(), features, change.shared)
    if change.added:
        features, targets = _with_stand_ins(layer, features, task, targets, list(change.shared))
        layer = _with_new_rows(layer, features, task, targets, weights, change.added)
    set_class_rows(head, task, layer)


def fit_new_class_weights(
    task: ClassTask,
    outputs: Tensor,
    baselines: Mapping[str, Tensor],
    labels: Sequence[Label],
    added: Sequence[int],
    temperature: float,
) -> tuple[dict[str, float], float]:
    """Fit how much each baseline adds to the logits of the classes that an update adds.

    Args:
        task: The run's task.
        outputs: The kept model's [rows, classes] logits for held-out rows.
        baselines: Each new baseline's logits for them.
        labels: Their labels.
        added: The indices of the new classes.
        temperature: That of the kept model's calibration.

    Returns:
        The weight of each baseline, and a bias. All new classes share them, since the rows may be few.
    """
    from scipy.optimize import minimize

    targets = task.targets(labels)
    new_logits = torch.stack([logits[:, added].double() for logits in baselines.values()], dim=-1)

    def objective(parameters: np.ndarray) -> float:
        weights, bias = parameters[:-1], parameters[-1]
        logits = outputs.double().clone()
        logits[:, added] += new_logits @ torch.tensor(weights) + bias
        prior = np.square((weights - 1) / WEIGHT_SPREAD).sum() + np.square(bias / BIAS_SPREAD)
        return targets.numel() * task.log_loss(logits, targets, temperature) + prior / 2

    bounds = [(0, None)] * len(baselines) + [(None, None)]
    *weights, bias = minimize(objective, [1.0] * len(baselines) + [0.0], bounds=bounds).x.tolist()
    return dict(zip(baselines, weights, strict=True)), bias


def _with_merged_rows(
    layer: Tensor, old_layer: Tensor, features: Tensor, shared: Mapping[int, list[int]]
) -> Tensor:
    """Correct each merged class's output weights, so that its odds are near the sum of its old classes'."""
    from sklearn.linear_model import Ridge

    layer = layer.clone()
    old_logits = features @ old_layer[:, :-1].T + old_layer[:, -1]
    for index, old_indices in shared.items():
        if len(old_indices) > 1:
            merged = old_logits[:, old_indices]
            ridge = Ridge(MERGE_PENALTY).fit(
                old_logits.numpy(), (merged.logsumexp(1) - merged.mean(1)).numpy()
            )
            layer[index] += torch.from_numpy(ridge.coef_).float() @ old_layer
            layer[index, -1] += float(ridge.intercept_)
    return layer


def _with_stand_ins(
    layer: Tensor, features: Tensor, task: ClassTask, targets: Tensor, known: list[int]
) -> tuple[Tensor, Tensor]:
    """Make up examples for the old classes that have none, so that a new class does not displace them.

    A stand-in is a row of another known class, mirrored in the boundary between the two.
    """
    if task.has_sets:  # whose labels do not compete
        return features, targets
    sources = torch.isin(targets, torch.tensor(known)).nonzero()[:STAND_INS, 0]
    present = set(targets.tolist())
    all_features = [features]
    all_targets = [targets]
    for index in (index for index in known if index not in present):
        boundaries = layer[targets[sources]] - layer[index]  # [sources, inputs + 1]
        normals = boundaries[:, :-1]
        margins = (normals * features[sources]).sum(1) + boundaries[:, -1]
        steps = 2 * margins.clamp(min=0) / normals.square().sum(1).clamp(min=1e-9)
        all_features.append(features[sources] - steps[:, None] * normals)
        all_targets.append(torch.full((len(sources),), index))
    return torch.cat(all_features), torch.cat(all_targets)


def _with_new_rows(
    layer: Tensor,
    features: Tensor,
    task: ClassTask,
    targets: Tensor,
    row_weights: np.ndarray | None,
    added: list[int],
) -> Tensor:
    """Fit the new classes' output weights by logistic regression, while the old classes' stay fixed."""
    mean = features.mean(0)
    length = (features - mean).norm(dim=1).mean() + 1e-9
    logits = features @ layer[:, :-1].T + layer[:, -1]
    indices = torch.tensor(added)

    def new_logits(slopes: Tensor, intercepts: Tensor) -> Tensor:
        return logits.index_add(1, indices, (features - mean) / length @ slopes.T + intercepts)

    slopes, intercepts = _fit_changes(
        new_logits, (len(added), features.shape[1]), task, targets, row_weights, HEAD_PENALTY
    )
    weights = slopes / length
    return layer.index_add(0, indices, torch.column_stack([weights, intercepts - weights @ mean]))


def _fit_new_prototypes(
    head: PrototypeHead, vectors: Tensor, targets: Tensor, row_weights: np.ndarray | None, change: EarlierTask
) -> None:
    """Train the prototypes of the new classes, while those of the old classes stay fixed.

    They start at their classes' means, which are nearer to all rows than trained prototypes are.
    """
    prototypes = F.normalize(head.prototypes.detach()).cpu()
    bias = head.bias.detach().cpu()
    layer = torch.column_stack([PROTOTYPE_SCALE * prototypes, bias])
    vectors, targets = _with_stand_ins(layer, vectors, head.task, targets, list(change.shared))
    indices = torch.tensor(change.added)

    def new_logits(moves: Tensor, shifts: Tensor) -> Tensor:
        moved = F.normalize(prototypes.index_add(0, indices, moves))
        return PROTOTYPE_SCALE * vectors @ moved.T + bias.index_add(0, indices, shifts)

    shape = (len(indices), vectors.shape[1])
    moves, shifts = _fit_changes(new_logits, shape, head.task, targets, row_weights, PROTOTYPE_PENALTY)
    with torch.no_grad():
        head.prototypes[change.added] += moves.to(head.prototypes.device)
        head.bias[change.added] += shifts.to(head.bias.device)


@torch.enable_grad()
def _fit_changes(
    new_logits: Callable[[Tensor, Tensor], Tensor],
    shape: tuple[int, int],
    task: ClassTask,
    targets: Tensor,
    row_weights: np.ndarray | None,
    l2_penalty: float,
) -> tuple[Tensor, Tensor]:
    """Find the changes to the new classes' weights and biases whose logits have the lowest penalised loss."""
    weights = torch.zeros(shape, requires_grad=True)
    biases = torch.zeros(shape[0], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=100, line_search_fn="strong_wolfe")
    loss_weights = None
    if row_weights is not None:
        stand_in_count = len(targets) - len(row_weights)
        loss_weights = F.pad(torch.from_numpy(row_weights).float(), (0, stand_in_count), value=1.0)

    def closure() -> Tensor:
        optimizer.zero_grad()
        penalty = l2_penalty * weights.square().sum() + (biases / BIAS_SPREAD).square().sum() / 2
        logits = new_logits(weights, biases)
        if loss_weights is None:
            loss = task.loss(logits, targets)
        else:
            loss = (task.row_losses(logits, targets) * loss_weights).mean()
        loss = loss + penalty / len(targets)
        loss.backward()
        return loss

    optimizer.step(closure)
    return weights.detach(), biases.detach()
