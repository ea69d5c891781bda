# What to compile and how. Plain NAME = value lines: setup.py reads this file too.

# Contraction is off so that a row's bits do not depend on which derivatives are asked for.
FLAGS = -std=c11 -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fvisibility=hidden

SOURCES = dispatch.c extremes.c far_window.c batch.c api.c fitting/algebra.c

# Linked with the rest into the Python extension, and into the R-INLA plug-in.
EXTENSION_SOURCES = xla/handler.c
INLA_SOURCES = inla/cloglike.c inla/hyperparameter.c

# Compiled once for each instruction set, with -DCENSLIK_ISA=<name> and its flags.
VECTOR_SOURCES = prepare.c evaluate.c families/binomial.c families/poisson.c families/negative_binomial.c families/normal.c fitting/accumulate.c fitting/survey.c mixed/sites.c mixed/factor.c

X86_ISAS = avx512 avx2 baseline
OTHER_ISAS = baseline
FLAGS_avx512 = -mavx512f -mavx512dq -mavx512vl -mavx2 -mfma
FLAGS_avx2 = -mavx2 -mfma
FLAGS_baseline =
