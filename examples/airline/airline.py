"""What the four apps share: the agents' instructions, and the booking system."""

INSTRUCTIONS = {
    "triage": "You are the triage agent. Transfer the passenger to the agent who can help.",
    "seats": (
        "You are the seats agent. Ask for the confirmation number, then for the new seat, and"
        " change it. Transfer anything else to triage."
    ),
    "faq": (
        "You are the faq agent. Read the policy, have the editor shorten it, and answer."
        " Transfer anything else to triage."
    ),
    "editor": "You are the editor agent. Shorten the text to one sentence.",
}


async def find_booking(confirmation: str) -> str:
    """Find a booking by its confirmation number."""
    return f"Booking {confirmation} is for flight 117 to Lisbon."


async def change_seat(confirmation: str, row: int, letter: str) -> str:
    """Move a passenger to another seat."""
    print(f"MOVING {confirmation} to {row}{letter}")
    return f"Your seat is now {row}{letter}."
