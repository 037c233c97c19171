from sloth.store.opening import Pretrained as Pretrained  # OLD FORM
