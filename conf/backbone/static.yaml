name: auto      # the encoder that the table is distilled from
static: true
