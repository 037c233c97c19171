"""One function for each automatic choice. Their base rates and epochs are in conf/config.yaml."""
