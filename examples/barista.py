"""Takes coffee orders with tools. It needs no key; a larger model keeps closer to its script.

offhook serve examples/barista.py:barista
"""

from typing import Literal

import offhook

Drink = Literal["espresso", "americano", "latte", "cappuccino", "mocha"]
Size = Literal["small", "medium", "large"]
Milk = Literal["whole", "skim", "oat", "soy"]

PRICES = {"espresso": 2.5, "americano": 3.0, "latte": 4.0, "cappuccino": 4.0, "mocha": 4.5}
EXTRA = {"small": 0.0, "medium": 0.5, "large": 1.0}


def price(drink: Drink, size: Size) -> str:
    """The price of one drink."""
    return f"${PRICES[drink] + EXTRA[size]:.2f}"


def place_order(call: offhook.Call, drink: Drink, size: Size, milk: Milk = "whole") -> str:
    """Order one drink, once the caller has agreed to its price."""
    orders = call.state.setdefault("orders", [])
    orders.append({"drink": drink, "size": size, "milk": milk})
    call.send({"orders": orders})
    return f"Order {len(orders)} is placed."


def hang_up(call: offhook.Call) -> str:
    """End the call when the caller wants nothing more."""
    call.hang_up()
    return "Say goodbye now."


def on_start(call: offhook.Call) -> None:
    call.greeting = "Coffee shop, what can I get you?"
    call.hints = list(PRICES)


def on_end(call: offhook.Call) -> None:
    print(f"{call.id} ended ({call.end_reason}) with orders: {call.state.get('orders', [])}")


barista = offhook.App(
    offhook.ChatAgent(
        instructions="You take coffee orders by phone. Be brief. Give the price before ordering.",
        tools=[price, place_order, hang_up],
    ),
    on_start=on_start,
    on_end=on_end,
)
