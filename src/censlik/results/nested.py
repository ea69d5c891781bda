from .likelihood_ratio import lr_test as lr_test
