from sloth.export.check import Data as Data  # OLD FORM
