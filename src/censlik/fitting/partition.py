from .problems import LocalProblems

Partition = LocalProblems
