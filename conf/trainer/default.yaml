# The Trainer's keys as config.yaml has them: one device, which is a GPU if there is one.
{}
