"""Networks and what surrounds them: backbones, heads, layouts, tasks, recipes, saving and loading."""
