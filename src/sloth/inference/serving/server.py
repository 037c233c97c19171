"""Running the app on a socket, until a signal stops it."""

import ipaddress
import os
import signal
import socket

import uvicorn

from sloth.console import log
from sloth.errors import SlothError
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service

KEY_VARIABLE = "SLOTH_API_KEY"


def run_server(service: Service, host: str, port: int, limits: Limits) -> None:
    """Serve a model until SIGTERM or SIGINT, and then finish the requests in flight.

    Args:
        service: The model's side of each route.
        host: The address to listen on.
        port: The port to listen on. 0 takes any that is free.
        limits: The largest request, and the longest queue.

    Raises:
        SlothError: If the address cannot be used.
    """
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    service.warm_up()
    with _listen(host, port) as listener:
        address, port, *_ = listener.getsockname()
        warning = exposure(address, key)
        if warning:
            log.warning(warning)
        app = make_app(service, limits, key)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, ws="none"))
        # uvicorn finishes what is in flight, and then raises the signal again. That is a clean end.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        if listener.family == socket.AF_INET6:
            address = f"[{address}]"
        log.info(f"Serving {service.name} at http://{address}:{port}")
        server.run([listener])


def exposure(address: str, key: str | None) -> str | None:
    """Return a warning if other machines can use the server without a key, and otherwise None."""
    if key or ipaddress.ip_address(address).is_loopback:
        return None
    return f"anyone who can reach {address} can use this model. Set {KEY_VARIABLE} to ask for a key."


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SlothError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
