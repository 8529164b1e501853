"""The corrected bound's derivation, and the paper's errors. `neurodyn.theory` computes both forms."""

from neurodyn.studies.summary import Section

DERIVATION = Section(
    "Derivation",
    [
        "Take n samples of duration T, a width N_w, and outputs within N_f. Logarithms are natural. Lemma "
        "3.6 bounds the number N(g) of balls of radius g that cover the networks' functions. Leaving out "
        "its divisor, which only loosens it,",
        "    ln N(g) <= C / g,   C = 16 ln2 T N_f N_w^1.5",
        "Lemma 3.8 is Dudley's integral. For any e from 0 to N_f, the empirical Rademacher complexity is",
        "    R <= 4 e + 12 / sqrt(n) * (the integral of sqrt(ln N(g)) from e to N_f)\n"
        "      <= 4 e + 24 sqrt(C / n) (sqrt(N_f) - sqrt(e))",
        "The derivative is zero at e = 9 C / n, which may not pass N_f. Nor may R itself. That gives the "
        "corrected bound, and with 95% confidence one on the gap of a 1-Lipschitz loss from 0 to 1:",
        "    r = min(16 ln2 T N_w^1.5 / n, 1/9)\n"
        "    R <= N_f min(24 sqrt(r) - 36 r, 1)\n"
        "    gap <= 2 R + 3 sqrt(ln(2 / 0.05) / (2 n))",
        "It falls as 1 / sqrt(n), not the claimed 1 / n, and is below N_f only for n > 5561 T N_w^1.5. It "
        "rests on Lemma 3.6, so it is no guarantee (erratum 4).",
        "The depth L enters only through N_f, which is 1 for spikes or firing rates. For the paper's analog "
        "output, a layer turns an input of norm m into an output of norm at most A m + B. With weight norms "
        "up to M_w and input norms up to M_x,",
        "    A = T tau_r M_w exp(T / tau_m) / (tau_m u_firing)\n"
        "    B = (|u(0)| + T |u_rest| / tau_m) exp(T / tau_m) / u_firing\n"
        "    N_f = A^L M_x + B (A^L - 1) / (A - 1)",
    ],
)
ERRATA = Section(
    "Errata",
    [
        "Theorem 1 is false as printed. Its bound is negative for n > 0.59 T N_w^1.5, and no Rademacher "
        "complexity is. The first three errata lead to it.",
        "    R <= N_f (64 s^2 - 32 s),   s^2 = 2 ln2 T N_w^1.5 / (3 pi n)      (as printed)",
        "(1) Both signs are flipped. The minimum of the paper's own expression is N_f (32 s - 64 s^2).",
        "(2) The integral's factor is 12 sqrt(32) = 48 sqrt(2), not 32 sqrt(2).",
        "(3) Lemma 3.6 divides the covering number by a power of 6 pi, but the theorem divides its "
        "logarithm. The divisor is unfounded in any case: at a large radius it leaves fewer than one ball.",
        "(4) Lemma 3.6 is argued for functions of time, not of the input, and ignores the input's "
        "dimension. It fails for real spikes with N_f = 1. One neuron can fire on any subset of n one-hot "
        "inputs, so its complexity is 1/2 at every n, while the bound tends to zero.",
        "(5) N_f is said to shrink as (T M_w)^L exp(-T L), but the paper's own A makes it grow as (T M_w)^L "
        "exp(+T L / tau_m). So the theorem does not predict that deeper networks generalise better. That "
        "growth is slack in Gronwall's inequality: a leaky membrane stays bounded however long it runs.",
        "(6) The printed N_f divides its second term by A once too often.",
        "(7) Theorem 4.10 has the exponent L - 1 for the SRM and DTA forms, which would bound one layer's "
        "output whatever its weights. It is L for all five.",
    ],
)
