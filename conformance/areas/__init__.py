"""A folder for each area of the specification, and the catalog that lists them."""
