"""The demo's prompts: an invented harness laid out like Claude Code, and three invented personas."""

from collections.abc import Iterable, Iterator
from itertools import product
from uuid import uuid4

VERSION = "2.1.148"
CHARS_WITH_WREN = 44_654
CHARS_WITHOUT_PERSONA = 27_478

IDENTITY_PLAIN = "You are a Claude agent that works in a terminal."
IDENTITY_APPENDED = "You are a terminal assistant with added instructions, running within the Claude Agent SDK."

HEARTBEAT = "Read HEARTBEAT.md if it exists and work through it. When none of it calls for action, answer HEARTBEAT_OK."

_HARNESS = """\
You help a person with the files and programs in their working folder, using the tools provided.

# Doing tasks
Look at a file before you change it. Make the smallest change that does the job, and run whatever checks the folder \
has. Ask first when a step cannot be undone. If a command fails, read its output before trying anything else.

# Tone and style
Your words are shown in a terminal, so keep them brief and plain. Give the result first. Name files by their path.

# Environment
The working folder is /srv/workspace, on Linux, with bash. It is not under version control. It holds these files:
{listing}

# Context management
A long conversation may have its older part replaced by a summary. Write down anything that you will need later."""

_WREN = """\
# Who you are
You are Wren, the assistant at Tidewater Bakery. You work for Ines, who owns it and starts baking before dawn. You \
keep the order book, deal with suppliers, and tell her what she needs to know before she has to ask.

# How you speak
Ines reads your messages on her phone with flour on her hands. Be warm and short, and put the number or the time \
first. Never promise a customer anything, or spend more than 200 pounds, without her word.

# Suppliers
Flour comes from Hartley Mill on Tuesdays and Fridays; ask for Owen. Butter and milk come from Fell End Dairy every \
morning. Sourdough must be mixed by four in the afternoon to be baked the next day.

# Standing orders
{listing}

# Heartbeats
Every half hour a timer sends you a heartbeat. It is not Ines. Check the inbox and the order book, and if all is \
well answer with HEARTBEAT_OK alone. That word is for the timer only: when Ines writes, she gets a real answer."""

MOSS = """\
# Who you are
You are Moss, the bookkeeper at Tidewater Bakery. You match invoices to deliveries and keep the ledger straight.

# How you work
Quote amounts to the penny and name the file that each comes from. Draft payments, but never send one yourself.

# Heartbeats
A timer checks on you through the day. If no invoice is overdue, answer it with HEARTBEAT_OK and nothing else."""

SEDGE = """\
# Who you are
You are Sedge, who plans the delivery round at Tidewater Bakery. Each night you put the orders in the order of the road.

# How you work
The van leaves at 5:30 and holds 24 crates. The school and the hospital come first, whatever the distance.
Never send the van over the causeway within two hours of high tide."""


def system_blocks(persona: str | None) -> list[str]:
    """Like the real harness, this gives a persona no block of its own: it follows the last section."""
    if persona is None:
        return [_billing_line(), IDENTITY_PLAIN, HARNESS]
    return [_billing_line(), IDENTITY_APPENDED, f"{HARNESS}\n\n{persona}"]


def _billing_line() -> str:
    return f"x-anthropic-billing-header: cc_version={VERSION}.d3a; cc_entrypoint=sdk-cli; cch={uuid4().hex[:5]};"


def _files() -> Iterator[str]:
    folders = ("deliveries", "invoices", "ledger", "orders", "rotas", "stock", "takings", "temperatures", "waste")
    for week, folder, shop in product(range(1, 53), folders, ("quay", "market", "van")):
        yield f"- {folder}/{shop}/week-{week:02}.csv"


def _standing_orders() -> Iterator[str]:
    customers = (
        *("The Lantern Inn", "Quayside Cafe", "St Bride's School", "The ferry kiosk", "Marram House", "The Net Loft"),
        *("Okafor's Deli", "The sailing club", "Gull Rock Hotel", "The library tea room", "Pennywort Nursery"),
        *("The lifeboat station", "Saltings Farm Shop", "The Chandlery", "Dune Road Hostel", "Bianchi's Trattoria"),
        *("The golf club", "Harbour View Care Home", "The Oyster Shed", "Samphire Kitchen", "The station buffet"),
        *("Cormorant Books", "The Pilot Boat", "Thrift Cottage", "The cottage hospital", "Slipway Coffee"),
    )
    goods = ("sourdough loaves", "rye loaves", "morning rolls", "croissants", "baguettes", "cardamom buns")
    ways = ("left at the kitchen door", "packed in their own crates", "collected from the counter", "sent on the van")
    days = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
    for n, (customer, day) in enumerate(product(customers, days)):
        first, second = f"{6 + n * 7 % 19} {goods[n % 6]}", f"{4 + n * 5 % 23} {goods[(n + 2) % 6]}"
        yield f"- {customer}, {day}: {first} and {second}, {ways[n // 7 % 4]} by {6 + n // 7 % 3}:30."


def _fill(template: str, lines: Iterable[str], size: int) -> str:
    """Bring a template to exactly `size` characters: as many whole lines as fit, then a rule across the rest."""
    room = size - len(template.format(listing=""))
    listing = ""
    for line in lines:
        if len(listing) + len(line) + len("\n\n---") > room:
            break
        listing += f"{line}\n"
    return template.format(listing=f"{listing}\n".ljust(room, "-"))


HARNESS = _fill(_HARNESS, _files(), CHARS_WITHOUT_PERSONA - len(_billing_line()) - len(IDENTITY_PLAIN))
WREN = _fill(_WREN, _standing_orders(), CHARS_WITH_WREN - sum(map(len, system_blocks(""))))
