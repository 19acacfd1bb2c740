"""One module for each way of training. A recipe's `method` names the module, and its class `Training` is used."""
