"""Where an encoder's pretrained weights come from: a local folder, or the model hub."""

import hashlib
import os
from pathlib import Path

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study.encoders import ENCODERS

FOLDER_VARIABLE = "FEDQUILT_WEIGHTS"
HUB_FILE = "model.safetensors"


def find_weights(encoder: str, checksum: str | None) -> tuple[Path, str]:
    """The weights' file and its SHA-256. Other weights would give other features, so they are refused."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder).expanduser() / f"{encoder}.safetensors" if folder else _from_hub(encoder)
    if not path.is_file():
        raise UserError(f"{FOLDER_VARIABLE} is set, and there is no {path}. {_by_hand(encoder)}")
    try:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). {_by_hand(encoder)}") from error
    if checksum not in (None, found):
        raise UserError(
            f"{path} is not the weights that the study names: its SHA-256 is {found}, and the study's is "
            f"{checksum}. {_by_hand(encoder)} "
            "To train on other weights, set the modality's 'checksum' to theirs."
        )
    return path, found


def _from_hub(encoder: str) -> Path:
    """Nothing is asked of the hub once the file is on disk. A request has no token and no telemetry."""
    import huggingface_hub
    from huggingface_hub import constants

    # The client reads its environment on import, which may have happened already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    repository = ENCODERS[encoder].repository
    if isinstance(held := huggingface_hub.try_to_load_from_cache(repository, HUB_FILE), str):
        return Path(held)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, HUB_FILE, token=False))
    except Exception as error:  # the types depend on the client's version and its transport
        raise UserError(
            f"The weights of {encoder} could not be downloaded ({type(error).__name__}). {_by_hand(encoder)}"
        ) from error


def _by_hand(encoder: str) -> str:
    return (
        f"Fetch {HUB_FILE} of {ENCODERS[encoder].repository} from the model hub, save it as "
        f"{encoder}.safetensors in a folder, and set {FOLDER_VARIABLE} to that folder."
    )
