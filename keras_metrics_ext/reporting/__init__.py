"""Tables, plots, TensorBoard pictures and tuning, from the state that metrics hold."""
