"""Sends mail through one SMTP connection."""

import contextlib
import os
import smtplib
import ssl
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from pathlib import Path

from nodewise.alerts.delivery.message import Text
from nodewise.domain.errors import InputError
from nodewise.domain.process import read_secret
from nodewise.domain.settings.delivery import Delivery

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_REFUSALS = (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError, smtplib.SMTPSenderRefused)
# No such mailbox, a full one, or a mail against the server's policy (RFC 5321).
_FINAL_CODES = range(550, 555)


class RefusedError(InputError):
    """The server will not take this mail, and says that trying again will not help."""


def compose(settings: Delivery, address: str, text: Text) -> EmailMessage:
    """Returns a mail as it is sent."""
    sender = settings.sender or "nodewise@localhost"
    mail = EmailMessage(SMTP.clone(cte_type="7bit"))
    mail["From"], mail["To"], mail["Subject"] = sender, address, text.subject
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
    # Keeps holiday replies away (RFC 3834).
    mail["Auto-Submitted"] = "auto-generated"
    if settings.reply_to:
        mail["Reply-To"] = settings.reply_to
    mail.set_content(text.body)
    if file := text.attachment:
        kind = ("application", "pdf") if file.name.endswith(".pdf") else ("text", "html")
        mail.add_attachment(file.content(), *kind, filename=file.name)
    return mail


class Mailer:
    """Connects for the first mail. If that fails, the rest of the run does not wait again."""

    def __init__(self, settings: Delivery) -> None:
        self._settings = settings
        self._server: smtplib.SMTP | None = None
        self._unreachable: InputError | None = None

    def send(self, address: str, text: Text) -> None:
        """Sends one mail. It raises `RefusedError` if refused for good, and else `InputError`."""
        if self._unreachable:
            raise self._unreachable
        # A report may take longer to make than the server waits, so it gets a new connection.
        if text.attachment:
            self.close()
        mail = compose(self._settings, address, text)
        try:
            server = self._server = self._server or self._connect()
        except InputError as error:
            self._unreachable = error
            raise
        try:
            server.send_message(mail, self._settings.sender, [address])
        except _REFUSALS as error:
            # A server that is over a limit refuses by hanging up.
            self.close()
            kind = RefusedError if _is_final(error) else InputError
            raise kind(f"The mail server refused it: {_reason(error)}") from None
        except OSError as error:
            self.close()
            raise InputError(f"The mail server broke off: {_reason(error)}") from None

    def close(self) -> None:
        """Ends the connection, if there is one."""
        if server := self._server:
            self._server = None
            with contextlib.suppress(OSError), contextlib.closing(server):
                server.quit()

    def _connect(self) -> smtplib.SMTP:
        smtp = self._settings.smtp
        if not (smtp.host and self._settings.sender):
            raise InputError("Set sender under [delivery] and host under [delivery.smtp].")
        is_local = smtp.host in _THIS_MACHINE
        security = smtp.security or ("none" if is_local else "starttls")
        port = smtp.port or _PORTS[security]
        user = os.environ.get("NODEWISE_SMTP_USERNAME") or smtp.username
        if user and security == "none" and not is_local:
            raise InputError('No password is sent unencrypted. Set security = "starttls".')
        password = read_secret("NODEWISE_SMTP_PASSWORD", smtp.password_file, "smtp.password_file")
        with contextlib.ExitStack() as on_failure:
            try:
                server = (
                    smtplib.SMTP_SSL(smtp.host, port, timeout=smtp.timeout_s, context=self._tls())
                    if security == "tls"
                    else smtplib.SMTP(smtp.host, port, timeout=smtp.timeout_s)
                )
                on_failure.callback(server.close)
                if security == "starttls":
                    server.starttls(context=self._tls())
                if user:
                    server.login(user, password)
            except smtplib.SMTPAuthenticationError:
                raise InputError(
                    f"{smtp.host} refused the login. Check the username and NODEWISE_SMTP_PASSWORD "
                    "or password_file."
                ) from None
            except UnicodeError:
                raise InputError("The mail server's name and login must be plain ASCII.") from None
            except OSError as error:
                raise InputError(
                    f"Cannot use the mail server {smtp.host}:{port}: {_reason(error)} "
                    "Check [delivery.smtp]."
                ) from None
            on_failure.pop_all()
        return server

    def _tls(self) -> ssl.SSLContext:
        file = self._settings.smtp.ca_file
        try:
            return ssl.create_default_context(cafile=file and Path(file).expanduser())
        except OSError:
            raise InputError(f"smtp.ca_file, {file}, is not a readable certificate.") from None


def _reply(error: OSError) -> tuple[int, bytes | str] | None:
    """Returns the server's code and words, if the error is its answer."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return next(iter(error.recipients.values()))
    if isinstance(error, smtplib.SMTPResponseException):
        return error.smtp_code, error.smtp_error
    return None


def _is_final(error: OSError) -> bool:
    # A refused sender stops every mail, so it must stay an error until someone mends it.
    reply = None if isinstance(error, smtplib.SMTPSenderRefused) else _reply(error)
    return reply is not None and reply[0] in _FINAL_CODES


def _reason(error: OSError) -> str:
    reason = error.strerror or str(error) or type(error).__name__
    if reply := _reply(error):
        code, said = reply
        reason = f"{code} {said if isinstance(said, str) else said.decode(errors='replace')}"
    return reason.rstrip(".") + "."
