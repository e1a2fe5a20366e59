"""``python -m nystrom``, which is also what ``torchrun -m nystrom`` starts."""

from nystrom.cli import run

if __name__ == "__main__":
    run()
