"""Every use of Flower's internals that a deployment makes: the two sides, and what passes between them."""

import logging

import fedquilt.shared_models.flower  # noqa: F401  (turns Flower's outbound calls off)

logging.getLogger("flwr").setLevel(logging.ERROR)
logging.getLogger("flwr").propagate = False  # it has its own handler
