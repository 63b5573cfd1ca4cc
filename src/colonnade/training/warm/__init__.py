"""Going on from a saved model, without the rows that it trained on."""
