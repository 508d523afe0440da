"""Every name that another package needs to add a kind, an account type, a broker, a trigger or a policy."""

from ultra_asgi.connectors.accounts import Account, account_type
from ultra_asgi.connectors.brokers.contract import (
    BrokerError,
    Claim,
    Counts,
    Delivery,
    Keys,
    Message,
    PartlyStored,
    Queue,
    Refused,
    TooLarge,
)
from ultra_asgi.connectors.brokers.registry import broker
from ultra_asgi.errors import CallError
from ultra_asgi.settings.conversion import Verbatim
from ultra_asgi.steps.contract import Action, Failed, Gatherer, Rows, Setup, Step, Wrapper, policy, step, wrap
from ultra_asgi.steps.contract.trigger import Listener, Runner
from ultra_asgi.steps.contract.triggers import trigger, trigger_action

__all__ = [
    "Account",
    "Action",
    "BrokerError",
    "CallError",
    "Claim",
    "Counts",
    "Delivery",
    "Failed",
    "Gatherer",
    "Keys",
    "Listener",
    "Message",
    "PartlyStored",
    "Queue",
    "Refused",
    "Rows",
    "Runner",
    "Setup",
    "Step",
    "TooLarge",
    "Verbatim",
    "Wrapper",
    "account_type",
    "broker",
    "policy",
    "step",
    "trigger",
    "trigger_action",
    "wrap",
]
