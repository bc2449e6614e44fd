"""A site as a Flower `ClientApp`."""

from fedquilt.client.site import Site
from fedquilt.shared_models.flower import ClientApp, Context, Message
from fedquilt.shared_models.records import arrays_to_record, request_from_record


def client_app(site: Site) -> ClientApp:
    app = ClientApp()

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        arrays = site.release(request_from_record(message.content))
        return Message(arrays_to_record(arrays), reply_to=message)

    return app
