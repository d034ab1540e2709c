"""Every rule of the product, with no I/O and no clock."""
