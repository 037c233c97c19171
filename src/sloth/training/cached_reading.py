"""Predicting for a run's train rows from its cache of frozen layers, as baselines and folds do."""

from sloth.models.frozen_cache import shared_cache_forms
from sloth.models.store.saved import SavedModel
from sloth.models.torch_network import CachedNetwork


def with_cached_layers(saved: SavedModel) -> SavedModel:
    """Return a twin of a model that starts from what the run has cached of its frozen layers.

    The twin computes in the precision of training, so its outputs differ slightly from the model's own. It
    must not give a dev or test score that the run reports for the saved model.

    Args:
        saved: A model that runs on a torch encoder. The twin shares that encoder, and so its heads.

    Returns:
        The twin, or the model itself if the run has cached nothing for its weights.
    """
    for top_layers, dtype in shared_cache_forms():
        cache = saved.encoder.make_frozen_cache(top_layers, dtype)
        if cache is not None and len(cache) > 0:
            twin = SavedModel.from_encoder(saved.encoder, saved.folder, saved.spec)
            twin.network = CachedNetwork(saved.encoder, cache)
            return twin
    return saved
