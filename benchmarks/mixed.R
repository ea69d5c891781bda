# Usage: Rscript mixed.R PEER FILE. Prints the seconds that the fit takes, or that one of many does.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
table <- read.csv(arguments[2])
suppressMessages(library(if (peer == "glmmTMB") "glmmTMB" else "lme4", character.only = TRUE))
seconds <- function(fit) sum(system.time(suppressMessages(fit))[c("user.self", "sys.self")])
if (peer == "glmer") {
  cat(seconds(glmer(y ~ x1 + x2 + (1 | g), table, family = poisson)))
} else if (peer == "glmmTMB") {
  cat(seconds(glmmTMB(y ~ x1 + x2 + (1 | g) + (1 | h), table, family = poisson)))
} else {
  parts <- split(table, table$feature)
  fit <- function(part) vcov(lmer(y ~ treated + visit + (1 | subject), part, REML = FALSE))
  invisible(seconds(fit(parts[[1]])))
  cat(seconds(lapply(parts, fit)) / length(parts))
}
