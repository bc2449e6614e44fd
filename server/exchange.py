"""One request out to the sites and their replies back, over any Flower grid."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fedquilt.shared_models.flower import Grid, Message, MessageType, RecordDict

LATE = "it did not answer by the deadline"
NOT_CONNECTED = "it is not connected"
UNREADABLE = "its reply could not be fetched"
FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.1
SECONDS_BETWEEN_ROLL_CALLS = 1.0
GRACE_SECONDS = 300.0  # how long a message outlives the deadline, which allows for a site's clock


@dataclass(frozen=True)
class Sent:
    site: str
    node: int
    expires: float


@dataclass
class Post:
    """A grid, and the messages that were given up on."""

    grid: Grid
    sites: Mapping[int, str]
    _overdue: dict[str, Sent] = field(default_factory=dict)

    def connected(self) -> dict[str, int]:
        """The node of each site that can be reached now."""
        online = set(self.grid.get_node_ids())
        return {site: node for node, site in self.sites.items() if node in online}

    def give_up(self, message_id: str, sent: Sent) -> None:
        self._overdue[message_id] = sent

    def late_sites(self) -> list[str]:
        """Fetch and drop the replies that came after their round, so that the link does not keep them."""
        late = []
        for message_id, sent in list(self._overdue.items()):
            replies = self.pull(message_id)
            late += [sent.site for reply in replies or () if not reply.has_error()]
            if replies != [] or time.monotonic() > sent.expires:
                del self._overdue[message_id]
        return late

    def pull(self, message_id: str) -> list[Message] | None:
        """One message's replies, or None where Flower cannot decode what the site uploaded."""
        try:
            pulled = list(self.grid.pull_messages([message_id]))
        except Exception:
            self.grid.get_node_ids()  # raises if the fault is the link's own
            return None
        return [reply for reply in pulled if reply.metadata.reply_to_message_id == message_id]


class Exchange:
    """Each site's own reply, at most once. Where a site has none, `absent` says why."""

    def __init__(
        self, post: Post, content: RecordDict, group: str, sites: Collection[str], deadline: float
    ) -> None:
        self._post, self._content, self._group = post, content, group
        self._end = time.monotonic() + deadline
        self._flying: dict[str, tuple[str, Sent]] = {}  # by site, with the message's id
        self.absent = dict.fromkeys(sites, NOT_CONNECTED)
        self.repeated: list[str] = []

    def replies(self, enough: Callable[[], bool]) -> Iterator[tuple[str, Message]]:
        """Wait for the connected sites, and until there are `enough`, for the others too.

        Replies are fetched in order of name, so that they can be added as they come.
        """
        pause, roll_call = FIRST_PAUSE, 0.0
        while True:
            if time.monotonic() >= roll_call:
                self._send()
                roll_call = time.monotonic() + SECONDS_BETWEEN_ROLL_CALLS
            over = time.monotonic() >= self._end
            for site in sorted(self._flying):
                if (reply := self._fetch(site)) is not None:
                    yield site, reply
                elif site in self._flying and not over:
                    break
            if over or not (self._flying or (self.absent and not enough())):
                break
            time.sleep(pause)
            pause = min(1.5 * pause, LONGEST_PAUSE)
        for site in list(self._flying):
            self._abandon(site, LATE)

    def _send(self) -> None:
        """To each site that is connected and has not had the request. Asking twice is safe: see `Site`."""
        connected = self._post.connected()
        for site, (_, sent) in list(self._flying.items()):
            if connected.get(site) != sent.node:
                self._abandon(site, NOT_CONNECTED)
        life = max(self._end - time.monotonic(), 0) + GRACE_SECONDS
        messages = {
            site: Message(self._content, connected[site], MessageType.TRAIN, ttl=life, group_id=self._group)
            for site in sorted(self.absent.keys() & connected.keys())
        }
        stored = set(self._post.grid.push_messages(list(messages.values()))) if messages else set()
        for site, message in messages.items():
            if message.metadata.message_id in stored:
                sent = Sent(site, connected[site], time.monotonic() + life)
                self._flying[site] = message.metadata.message_id, sent
                del self.absent[site]

    def _fetch(self, site: str) -> Message | None:
        message_id, sent = self._flying[site]
        replies = self._post.pull(message_id)
        if replies == []:
            return None
        del self._flying[site]
        own = [reply for reply in replies or () if reply.metadata.src_node_id == sent.node]
        if not own:  # the link answers for a node that it lost
            self.absent[site] = NOT_CONNECTED if replies else UNREADABLE
            return None
        self.repeated += [site] * (len(own) > 1)
        return own[0]

    def _abandon(self, site: str, reason: str) -> None:
        self._post.give_up(*self._flying.pop(site))
        self.absent[site] = reason
