"""infrabench template"""

from pathlib import Path


def template() -> None:
    """Print a commented config for a purchase contract."""
    print(Path(__file__).with_name("contract.toml").read_text(), end="")
