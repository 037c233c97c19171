_target_: sloth.lightning.SlothDataModule
name: file
train: null
dev: null           # null: held out of train
test: null
text: null          # one column, or [a,b]; null: inferred, as are the other keys
label: null         # or [a,b]: a task for each, unless they are columns of 0 and 1
fields: auto        # the further columns that describe a row; [] for none
id: null
kind: null          # of task, such as multiclass, regression or ranking
negatives: null     # of a ranking: the columns of wrong documents
symmetric: false    # whether swapping a pair keeps its label
dev_fraction: null  # null: 0.1, or with few rows cross-validation
folds: null         # with few rows and no dev: of the cross-validation; 0 for none; null: enough to score 150 rows
split_seed: 0
group: auto         # a column, such as a customer id, whose rows stay on one side of every split; or none
time: null          # a column of dates: the latest rows become dev
split: auto         # a column that says whether each row is train, dev or test; or none
separator: null
encoding: null
header: null
quoting: null
decimal: null
sheet: null
missing: null       # the labels that mean "no label", such as [NA,-1]; [] for none
rename: {}          # with init_from: dataset.rename.OLD=NEW keeps what the model knows of a renamed class
