from sloth.nn.spec import Pipeline as Pipeline  # OLD FORM
