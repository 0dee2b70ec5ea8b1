"""Dense depth: measured from parallax, or guessed from one picture."""
