"""Small made-up tables, and a fit on one with the tiny BERT."""

import random

import sloth

FILLER = "the order came with a box and some paper for my new home on time"


def filler(draw, words):
    return " ".join(draw.choices(FILLER.split(), k=words))


def keyword_rows(count=120, words=6, seed=0):
    """The last word tells the class."""
    draw = random.Random(seed)
    labels = [("up", "down")[row % 2] for row in range(count)]
    return [
        {"text": f"{filler(draw, words)} {'great' if label == 'up' else 'awful'}", "label": label}
        for label in labels
    ]


def tickets(count=300, seed=0):
    """A ticket is urgent if two of its three signs say so: its subject, its plan and its amount."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        signs = [draw.random() < 0.5 for _ in range(3)]
        label = "urgent" if sum(signs) > 1 else "calm"
        rows.append(
            {
                "ticket_id": number + 1000,
                "subject": f"{'fire' if signs[0] else 'hello'} {filler(draw, 2)}",
                "body": filler(draw, 12),
                "plan": "gold" if signs[1] else draw.choice(["free", "basic"]),
                "amount": round(draw.random() * 100 + 100 * signs[2], 2),
                "opened": f"2026-01-{draw.randrange(1, 29):02}",
                "queue": {"urgent": "q7", "calm": "q2"}[label],
                "note": f"the agent marked this one as {label} after {filler(draw, 2)}",
                "label": label,
            }
        )
    return rows


def fit(rows, folder, backbone, *others, **keys):
    usual = {"trainer.max_steps": 4, "trainer.precision": "32-true", "wandb.mode": "disabled"}
    return sloth.fit(rows, *others, backbone=backbone, output_dir=folder, **usual | keys)


def accuracy(model, rows, **keys):
    found = model.predict(rows, **keys)
    return sum(one == row["label"] for one, row in zip(found, rows, strict=True)) / len(rows)
