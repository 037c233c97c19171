"""Inferring which columns of a table hold the texts, the label and further inputs."""
