"""A site as a Flower `ClientApp`."""

import logging
from typing import Protocol

from fedquilt.shared_models.errors import Refusal, UserError
from fedquilt.shared_models.flower import ClientApp, Context, Error, Message
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import Request
from fedquilt.shared_models.records import FAILED, REFUSED, arrays_to_record, request_from_record

_log = logging.getLogger(__name__)


class Answering(Protocol):
    @property
    def name(self) -> str: ...

    def release(self, request: Request) -> Arrays: ...


def client_app(site: Answering) -> ClientApp:
    app = ClientApp()

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        try:
            arrays = site.release(request_from_record(message.content))
        except Refusal as refusal:
            return Message(Error(REFUSED, str(refusal)), reply_to=message)
        except Exception as error:
            # An exception's text can hold a patient's data, so it stays in the site's own log.
            _log.error("%s: %s", site.name, error, exc_info=not isinstance(error, UserError))
            return Message(Error(FAILED, "it failed, and its own log says why"), reply_to=message)
        return Message(arrays_to_record(arrays), reply_to=message)

    return app
