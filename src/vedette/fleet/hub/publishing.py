"""Numbering, signing and storing the hub's models."""

from pathlib import Path

from vedette.fleet.hub import hub_database
from vedette.fleet.hub.authority import HubKeys
from vedette.fleet.protocol import MAX_MESSAGE_BYTES
from vedette.learn.model import MODEL_FILE, Model
from vedette.storage.database import Database
from vedette.storage.model_store import get_model_path, prune_models, write_model
from vedette.support.errors import UserError
from vedette.support.files import write_atomically

MAX_STORED_MODELS = 5


def publish_model(db: Database, directory: Path, model: Model) -> int:
    """Sign and store `model` under the next number, and return that number.

    Sites are notified only after the caller has committed its transaction on `db`.
    """
    model_number = model.training["fleet_model"] = hub_database.get_latest_model_number(db) + 1
    content = model.to_bytes()
    if len(content) > MAX_MESSAGE_BYTES:
        raise UserError(
            f"The model is larger than a fleet's limit of {MAX_MESSAGE_BYTES >> 20} MiB. Train a smaller one."
        )
    db.execute("INSERT INTO models VALUES (?, ?)", (model_number, HubKeys(directory).sign_model(model_number, content)))
    write_model(directory, model_number, content)
    write_atomically(directory / MODEL_FILE, content, private=False)
    prune_models(directory, MAX_STORED_MODELS, protected=[model_number])
    return model_number


def read_latest_signed_model(directory: Path) -> tuple[int, bytes]:
    """Return the latest model's number, and its signature followed by its content.

    The signature is the one stored at publication, so sites reject a file that was modified afterwards.
    """
    with hub_database.open_database(directory) as db:
        model_number, signature = db.execute("SELECT number, signature FROM models ORDER BY number DESC").fetchone()
    return model_number, signature + get_model_path(directory, model_number).read_bytes()
