"""What starts from a model: its predictions, `Evaluator`, and the layers to ship it with."""
