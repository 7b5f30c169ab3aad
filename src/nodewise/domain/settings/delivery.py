"""Settings for messages, and for the language model that may reword explanations."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nodewise.domain.settings.alerts import Severity
from nodewise.domain.settings.section import Count, Section

_DOMAIN = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?)*"
# Narrower than the standard: % and ! would let a user's name choose another host.
_MAILBOX = r"[A-Za-z0-9_][A-Za-z0-9_+'-]*(\.[A-Za-z0-9_+'-]+)*"


def is_address(text: str) -> bool:
    """Returns whether `text` is one plain e-mail address, and nothing more."""
    return len(text) <= 254 and re.fullmatch(f"{_MAILBOX}@{_DOMAIN}", text) is not None


def _address(text: str) -> str:
    if not is_address(text):
        raise ValueError(f"{text!r} is not an address. Write one alone, as hpc@example.edu.")
    return text


def _domain(text: str) -> str:
    if not is_address(f"user@{text}"):
        raise ValueError(f"{text!r} is not a domain. Write it without the @, as example.edu.")
    return text


def _endpoint(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or "@" in parts.netloc or not url.isprintable():
        raise ValueError("Write the API's address without a key, as http://localhost:11434/v1.")
    return url.rstrip("/").removesuffix("/chat/completions")


# The usual refusal quotes the value, which for these two may hold a secret.
def _urls(value: object) -> object:
    if not isinstance(value, list) or not all(isinstance(url, str) for url in value):
        raise ValueError('Write a list of URLs, as ["slack://..."].')
    return value


def _host(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:-]+", name):
        raise ValueError("Write the server's name alone, as mail.example.edu.")
    return name


_Address = Annotated[str, AfterValidator(_address)]
_Seconds = Annotated[float, Field(gt=0, le=3600)]


class Smtp(Section):
    """The mail server."""

    host: Annotated[str, AfterValidator(_host)] | None = None
    """Its name. Without it, no mail is sent."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: 587 for `starttls`, 465 for `tls`, and 25 for `none`."""
    security: Literal["starttls", "tls", "none"] | None = None
    """How to encrypt. Default: `none` for a server on this machine, else `starttls`."""
    username: str | None = None
    """The user to log in as. `NODEWISE_SMTP_USERNAME` outranks it."""
    password_file: str | None = None
    """A file with that user's password. `NODEWISE_SMTP_PASSWORD` outranks it."""
    ca_file: str | None = None
    """The certificate of the authority that signed the server's, if the system lacks it."""
    timeout_s: _Seconds = 30
    """How long to wait for the server."""


class MailedReport(Section):
    """A report that is mailed after each period."""

    every: Literal["month", "week"] = "month"
    """The period. A week begins on Monday."""
    to: list[_Address] = Field(default_factory=list)
    """The addresses that get it."""
    each: Literal["user", "account"] | None = None
    """In place of `to`: mail each user their own, or each account's to its `web.leads`."""
    cluster: str | None = None
    """Only this cluster."""
    account: str | None = None
    """Only this account."""
    user: str | None = None
    """Only this user."""
    format: Literal["html", "pdf"] = "html"
    """The attachment's format."""
    short: bool = False
    """As `report --short`."""
    full: bool = False
    """As `report --full`."""

    @model_validator(mode="after")
    def _has_readers(self) -> Self:
        if bool(self.to) == bool(self.each):
            raise ValueError('Set either to, as ["head@example.edu"], or each, as "account".')
        return self


class Delivery(Section):
    """Who gets warnings and reports. Nothing is sent without `--send`."""

    sender: _Address | None = None
    """The address that mail comes from."""
    reply_to: _Address | None = None
    """Where replies go, such as the help desk."""
    signature: str = "The cluster's support team"
    """Ends each mail to a user."""
    operator_addresses: list[_Address] = Field(default_factory=list)
    """The addresses that get the digest."""
    apprise_urls: Annotated[list[str], BeforeValidator(_urls)] = Field(default_factory=list)
    """Apprise targets for the digest, as `slack://...`. `NODEWISE_APPRISE_URLS` adds to them."""
    min_severity: Severity = "warning"
    """Operators and leads are not told of warnings below this."""
    user_domain: Annotated[str, AfterValidator(_domain)] | None = None
    """Mail users at their name @ this domain."""
    user_addresses: dict[str, _Address] = Field(default_factory=dict)
    """Users' addresses, as `{ ada = "a.byron@example.edu" }`. They outrank the domain."""
    user_rules: list[str] | None = None
    """The rules that users get mail about. Default: all that concern their jobs."""
    user_interval_days: Annotated[float, Field(ge=0, le=3650)] = 7
    """A user gets one digest in this time. Only a running or waiting job brings one sooner."""
    escalate_days: Annotated[int, Field(ge=0, le=3650)] = 14
    """Tell `web.leads` of a warning that lasts this long after its user was mailed. 0: never."""
    max_user_mails: Count = 100
    """The most mails to users and leads in one run. The rest wait for the next."""
    reports: list[MailedReport] = Field(default_factory=list)
    """The reports to mail, each under `[[delivery.reports]]`."""
    templates: str = "templates"
    """The folder with the site's templates, relative to the workspace."""
    smtp: Smtp = Field(default_factory=Smtp)
    """The mail server."""


class LanguageModel(Section):
    """A model that rewords explanations. It gets pseudonyms, not names."""

    url: Annotated[str, AfterValidator(_endpoint)] | None = None
    """An OpenAI-compatible API, as `http://localhost:11434/v1`. Without it, none is contacted."""
    model: str | None = None
    """The model's name at that API."""
    key_file: str | None = None
    """A file with the API key. `NODEWISE_LLM_KEY` outranks it."""
    timeout_s: _Seconds = 20
    """How long to wait before using the template."""

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.url and not self.model:
            raise ValueError("Set model as well as url: the API needs the model's name.")
        return self
