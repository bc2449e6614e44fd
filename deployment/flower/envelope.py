"""A message's content on the wire: its bytes, in pieces of a bounded size.

Flower sends each piece as one object, so their number bounds a message's size before any of it is fetched.
"""

from flwr.app.message import make_message
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    get_object_type_from_object_content,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStore

from fedquilt.shared_models.flower import (
    ArrayRecord,
    ConfigRecord,
    Error,
    Message,
    RecordDict,
    set_message_id,
)

PIECE = 2**22
LARGEST_BODY = PIECE + 2**16  # of any request or response on the fleet API
_KINDS = {Message.__name__, RecordDict.__name__, ConfigRecord.__name__}


class Unreadable(Exception):
    """Not an envelope, or a larger one than is allowed."""


def to_bytes(content: RecordDict) -> bytes:
    """Flower's own encoding. Arrays are set in place, since its function copies them at every level."""
    proto = RecordDictProto()
    for name, record in content.items():
        if not isinstance(record, ArrayRecord):
            proto.items.extend(recorddict_to_proto(RecordDict({name: record})).items)
            continue
        arrays = proto.items.add(key=name).array_record
        arrays.SetInParent()
        for key, array in record.items():
            value = arrays.items.add(key=key).value
            value.dtype, value.stype, value.data = array.dtype, array.stype, array.data
            value.shape.extend(array.shape)
    return proto.SerializeToString()


def from_bytes(payload: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(payload))


def sealed(payload: bytes, reply_to: Message | None = None) -> RecordDict:
    """Flower stores equal pieces once, which suits a request to many sites. A reply's pieces name their
    request, or one site's upload would complete another's, and show it that their answers were equal.
    """
    mark = "" if reply_to is None else reply_to.metadata.message_id
    pieces = {str(at): payload[at : at + PIECE] for at in range(0, len(payload), PIECE)}
    return RecordDict({at: ConfigRecord({"bytes": piece, "for": mark}) for at, piece in pieces.items()})


def object_ids(tree: ObjectTree) -> list[str]:
    return [branch.object_id for branch in iterate_object_tree(tree)]


def fits(tree: ObjectTree, most_bytes: int) -> bool:
    """Besides its pieces, an envelope has the message and its record."""
    return len(object_ids(tree)) <= _most_pieces(most_bytes) + 2


def put(store: ObjectStore, message: Message) -> Message:
    """Name a message by its hash, and store its objects. Gives its stub, which has no content."""
    with no_object_id_recompute():
        set_message_id(message, message.object_id)
        store.preregister(message.metadata.run_id, get_object_tree(message))
        for object_id, part in get_all_nested_objects(message).items():
            store.put(object_id, part.deflate())
    return message if message.has_error() else make_message(message.metadata, RecordDict())


def opened(contents: dict[str, bytes], root: str, most_bytes: int) -> bytes | Error:
    try:
        # Flower would build an array from any number of copies of one chunk.
        if not set(map(get_object_type_from_object_content, contents.values())) <= _KINDS:
            raise Unreadable
        message = inflate_object_from_contents(root, contents)
        if not isinstance(message, Message):
            raise Unreadable
        if message.has_error():
            return message.error
        records = message.content.config_records
        if len(records) > _most_pieces(most_bytes):
            raise Unreadable
        payload = b"".join(records[at]["bytes"] for at in sorted(records, key=int))  # type: ignore[misc]
    except Exception as error:  # Flower's decoders raise many kinds
        raise Unreadable from error
    if len(payload) > most_bytes:
        raise Unreadable
    return payload


def _most_pieces(most_bytes: int) -> int:
    return -(-most_bytes // PIECE)
