"""The end of an update: keeping the earlier model, unless the new rows show that another one is better."""
