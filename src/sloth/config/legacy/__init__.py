"""What opens and resumes the files of earlier releases.

Each module here covers one kind of stored file. It is called where that file is read, so that the rest of
sloth sees today's form. Two upgrades need packages above this one, and are in modules of the same name there:
`sloth.models.store.legacy` reads data sets, and `sloth.training.legacy` needs a Trainer.
"""
