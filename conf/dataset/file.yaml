# Your own table: a CSV, TSV, JSON Lines, Parquet or Excel file.
_target_: sloth.lightning.SlothDataModule
name: file
# The file to train on.
train: null
# The file to validate on. null holds rows out of train.
dev: null
# A file to score or predict once training has ended.
test: null
# The text column, or [a,b] for a pair. null infers it from the file, as it does for most keys below.
text: null
# The label column. [a,b] gives a task for each column, or one multi-label task if they hold only 0 and 1.
label: null
# Further columns that the model reads, such as a price or a category. [] means none.
fields: auto
# For pairs of records, the columns of each record, such as [name1,price1] and [name2,price2]. Columns at the
# same place in the two lists are compared. null finds them by their names.
left: null
right: null
# The column that identifies each row in the predictions.
id: null
# The kind of task, such as multiclass, regression or ranking.
kind: null
# For ranking, the columns that hold wrong documents.
negatives: null
# Whether swapping the texts of a pair keeps its label.
symmetric: false
# The fraction of train to hold out. null means 0.1, or cross-validation if there are few rows.
dev_fraction: null
# The number of cross-validation folds, with few rows and no dev set. 0 turns it off, and null uses enough
# folds to score 150 rows.
folds: null
# The seed that picks the held-out rows.
split_seed: 0
# A column, such as a customer id, whose rows stay on one side of every split. none turns it off.
group: auto
# A column of dates. The latest rows become the dev set.
time: null
# A column that says whether each row is train, dev or test. none turns it off.
split: auto
# A column that says how much each row counts in training. A row of weight 0 is left out.
row_weights: null
# Whether lists, several label columns and repeated rows are votes. soft says that they are, majority does too
# but trains only on the leading class, and none says that they are not.
votes: auto
# The file's format. null detects each of these.
separator: null
encoding: null
header: null
quoting: null
decimal: null
sheet: null
# The labels that mean "no label", such as [NA,-1]. [] means none.
missing: null
# dataset.where.COLUMN=VALUE reads only the rows with that value, or with one of [A,B].
where: {}
# With init_from, dataset.rename.OLD=NEW keeps what the model knows about a class that was renamed.
rename: {}
