"""The accuracy benchmark: how much of a shortcut's harm the default undoes."""
