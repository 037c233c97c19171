models:
- runs/top-sst
- runs/modern-sst
data: data/sst/ids-sst-dev.csv
