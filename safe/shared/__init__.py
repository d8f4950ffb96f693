"""The scalar arithmetic of the drop-ins, written once over whichever framework's operations it is given."""
