"""A site's answer to each of the coordinator's questions, as sums over its subjects."""
