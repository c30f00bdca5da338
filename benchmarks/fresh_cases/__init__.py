"""Model-labelled cases, a module to a label. They measure untuned input only until a detector is tuned on them."""
