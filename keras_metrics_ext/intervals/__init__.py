"""How uncertain a value is. `Bootstrap`, `compare` and `report` all ask this code."""
