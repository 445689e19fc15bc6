# Stability selection as a loop of glmnet over all cores, each path ended once enough columns are in.
# Arguments: folder, n, m, resamples, k, cores. Writes the seconds and then each column's frequency.
suppressMessages(library(glmnet))
given <- commandArgs(TRUE)
sizes <- as.list(setNames(as.integer(given[-1]), c("n", "m", "resamples", "k", "cores")))
read <- function(name, count) readBin(file.path(given[1], name), "double", count)
X <- matrix(read("X", sizes$n * sizes$m), sizes$n)
y <- read("y", sizes$n)
invisible(glmnet(X[, 1:5], y))

chosen <- function(i) {
  set.seed((i + 1) %/% 2)
  rows <- sample(sizes$n) %% 2 == i %% 2
  fit <- suppressWarnings(glmnet(X[rows, ], y[rows], pmax = sizes$k))
  which(fit$beta[, ncol(fit$beta)] != 0)
}
seconds <- system.time(
  counts <- tabulate(unlist(parallel::mclapply(1:sizes$resamples, chosen, mc.cores = sizes$cores)), sizes$m)
)[["elapsed"]]
writeBin(c(seconds, counts / sizes$resamples), file.path(given[1], "answer"))
