"""localstripe on a free loopback port, which it prints, and the Checkout and portal that it lacks.

A POST to a session's URL stands for the customer paying there, with the card in `?card=`.
"""

import socket
from types import SimpleNamespace

from aiohttp import web
from localstripe import resources, server

sessions = {}


def refuse(status, code):
    return web.json_response({"error": {"code": code, "message": code}}, status=status)


async def begin(request):
    form = await request.post()
    if form["mode"] != "subscription" or not form["success_url"].startswith("http"):
        return refuse(400, "parameter_invalid")
    customer = resources.Customer._api_retrieve(form["customer"])
    price = resources.Plan._api_retrieve(form["line_items[0][price]"])
    name = f"cs_{len(sessions)}"
    sessions[name] = SimpleNamespace(customer=customer.id, price=price.id, is_open=True)
    return web.json_response({"id": name, "url": f"{request.url.origin()}/_config/pay/{name}"})


async def close(request):
    session = sessions[request.match_info["name"]]
    if not session.is_open:
        return refuse(400, "checkout_not_open")
    session.is_open = False
    if "card" not in request.query:
        return web.json_response({"status": "expired"})
    method = resources.PaymentMethod._api_retrieve(request.query["card"])
    resources.PaymentMethod._api_attach(method.id, customer=session.customer)
    resources.Customer._api_update(session.customer, invoice_settings={"default_payment_method": method.id})
    made = resources.Subscription(customer=session.customer, items=[{"plan": session.price}])
    return web.json_response(made._export())


async def portal(request):
    customer = resources.Customer._api_retrieve((await request.post())["customer"])
    return web.json_response({"url": f"{request.url.origin()}/portal/{customer.id}"})


# It would keep its objects in one file for the whole machine.
type(resources.store).dump_to_disk = lambda _: None
server.app.router.add_post("/v1/checkout/sessions", begin)
server.app.router.add_post("/v1/checkout/sessions/{name}/expire", close)
server.app.router.add_post("/v1/billing_portal/sessions", portal)
server.app.router.add_post("/_config/pay/{name}", close)
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(server.app, sock=listener, print=None)
