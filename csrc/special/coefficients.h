/* Written by tools/make_coefficients.py. Polynomials start at the constant term.
 * S is Stirling's error: log z! - (z + 1/2) log z + z - log(2 pi) / 2. */
#ifndef CENSLIK_COEFFICIENTS_H
#define CENSLIK_COEFFICIENTS_H

/* (expm1(r) - r) / r^2 for |r| <= log(2) / 2; relative error 2e-16. */
static const double EXPM1[] = {
    0x1.0000000000001p-1, 0x1.555555555554cp-3, 0x1.5555555553d84p-5, 0x1.1111111114d57p-7,
    0x1.6c16c17880f83p-10, 0x1.a01a0188106dep-13, 0x1.a019b931a82f3p-16, 0x1.71de65b4a11c9p-19,
    0x1.28915f2309d5ap-22, 0x1.ae95bfdb465b0p-26,
};

/* 2 (atanh(s) - s) / s^3 in s^2, for |s| <= 0.1716; relative error 5e-16. */
static const double ATANH[] = {
    0x1.5555555555558p-1, 0x1.99999999952ddp-2, 0x1.2492492df2362p-2, 0x1.c71c62e3e71b5p-3,
    0x1.7462b537c5da1p-3, 0x1.39fe4b9189619p-3, 0x1.2b59669d0f723p-3,
};

/* The same for |s| <= 1/3; relative error 6e-17. */
static const double WIDE_ATANH[] = {
    0x1.5555555555555p-1, 0x1.9999999999944p-2, 0x1.2492492499c9ep-2, 0x1.c71c71bee8291p-3,
    0x1.745d19914d2f3p-3, 0x1.3b1351a8ec3efp-3, 0x1.111ab7e4f255ep-3, 0x1.e0a36b0558aacp-4,
    0x1.bc3375973ceeap-4, 0x1.32f3d44927622p-4, 0x1.400c1ad0e5a1bp-3,
};

/* Normal hazard(z) - z for z >= 0; relative error 6e-17. */
static const double HAZARD_TOP[] = {
    0x1.9884533d43651p-1, 0x1.259e90315f787p+0, 0x1.aa3778df3eea9p-1, 0x1.9325b65f7deacp-2,
    0x1.1048cc8852d97p-3, 0x1.10e9900238098p-5, 0x1.9a4f604d607ccp-8, 0x1.c95ad0cdb4082p-11,
    0x1.6b53eaec51e4ap-14, 0x1.76d7ba5fd075cp-18, 0x1.84188f15ff372p-23,
};
static const double HAZARD_BOTTOM[] = {
    0x1.0000000000000p+0, 0x1.e496595ef5622p+0, 0x1.c4cffb4871655p+0, 0x1.107990119a2e7p+0,
    0x1.d2418b2d36befp-2, 0x1.28e13e3fe8fa7p-3, 0x1.1eee1e184d4b0p-5, 0x1.a597ce7dc01aap-8,
    0x1.cf362fb738ce9p-11, 0x1.6cd8037b67afdp-14, 0x1.76d7ba5fd0774p-18, 0x1.84188f15ff372p-23,
};

/* z S(z) in z^2, for z >= 1; relative error 6e-16. */
static const double STIRLING_TOP[] = {
    0x1.88cd1bf536535p-5, 0x1.77e642b68a605p+1, 0x1.ab6d219318ebbp+4, 0x1.2f844e657f85cp+6,
    0x1.542bf63be3ffep+6, 0x1.4569c37211c13p+5, 0x1.01eebfc0cba3ep+3, 0x1.0ddbace79000bp-1,
};
static const double STIRLING_BOTTOM[] = {
    0x1.0000000000000p+0, 0x1.4fa0e9aeb532ep+5, 0x1.58bf08eea29dbp+8, 0x1.d684539ff7f38p+9,
    0x1.0300dd6bc7033p+10, 0x1.eb4a687c0d6d6p+8, 0x1.83be0291eaa81p+6, 0x1.94c9835b58013p+2,
};

/* -z^2 S'(z), likewise; relative error 5e-15. */
static const double STIRLING_SLOPE_TOP[] = {
    0x1.db9fa6940f5d2p-6, 0x1.aeb039c0abcc8p+0, 0x1.acd34fa54d7f4p+3, 0x1.08b9f3fa61a7dp+5,
    0x1.02bf869132f38p+5, 0x1.b25c0d7d3c0e7p+3, 0x1.302567bfc1f08p+1, 0x1.1b0065eefb16bp-3,
};
static const double STIRLING_SLOPE_BOTTOM[] = {
    0x1.0000000000000p+0, 0x1.d77fca13380c1p+4, 0x1.7d8e52126b637p+7, 0x1.aed302b5dea64p+8,
    0x1.9368258b1018ap+8, 0x1.4b59008b11b25p+7, 0x1.cadf4fc779859p+4, 0x1.a88098e678a2ep+0,
};

/* z^3 S''(z), likewise; relative error 2e-14. */
static const double STIRLING_BEND_TOP[] = {
    0x1.41688ef6ad73bp-5, 0x1.11be416160719p+1, 0x1.e9a17d27b8293p+3, 0x1.0cc307692406ep+5,
    0x1.d22219522a91bp+4, 0x1.5baed177e4695p+3, 0x1.b23ed433600fbp+0, 0x1.69fc835ea17c1p-4,
};
static const double STIRLING_BEND_BOTTOM[] = {
    0x1.0000000000000p+0, 0x1.6c17113253684p+4, 0x1.e3a13c04b0c6cp+6, 0x1.ce54b13e74cedp+7,
    0x1.75be0f00f0c4dp+7, 0x1.0cafa47405da1p+6, 0x1.4913e39502f9ep+3, 0x1.0f7d6286f91fap-1,
};

/* Gauss-Legendre rule on [0, 1]. */
static const double GAUSS_NODES[] = {
    0x1.3b690cb733ec7p-9, 0x1.9e0c1e680f139p-7, 0x1.f9a7a58f55b36p-6, 0x1.d13df3cd9785bp-5,
    0x1.70a2cc7cb2401p-4, 0x1.0a1ce248c4454p-3, 0x1.685a2340bdef4p-3, 0x1.d17d08a7651aap-3,
    0x1.21e5d13f0eda5p-2, 0x1.5eb2b9d3b8b78p-2, 0x1.9e25aaf51ac1dp-2, 0x1.df33ef5824ba3p-2,
    0x1.10660853eda2ep-1, 0x1.30ed2a85729f2p-1, 0x1.50a6a31623a44p-1, 0x1.6f0d17607892dp-1,
    0x1.8ba0bdd626b95p-1, 0x1.a5e9772fd0843p-1, 0x1.bd78c76dceeebp-1, 0x1.d1eba67069b80p-1,
    0x1.e2ec20c32687ap-1, 0x1.f032c2d385526p-1, 0x1.f987cf865fc3bp-1, 0x1.fec496f348cc1p-1,
};
static const double GAUSS_WEIGHTS[] = {
    0x1.9465bd3112202p-8, 0x1.d375514486f1dp-7, 0x1.6ab884f57c979p-6, 0x1.e5c6255d25edap-6,
    0x1.2c6d5c2eff064p-5, 0x1.6108ef504463ap-5, 0x1.8fd8936444b16p-5, 0x1.b8177ba4a68dcp-5,
    0x1.d91c78acb1b2dp-5, 0x1.f25cbce1d1ff6p-5, 0x1.01b7117cf8bd8p-4, 0x1.060475e763736p-4,
    0x1.060475e763736p-4, 0x1.01b7117cf8bd8p-4, 0x1.f25cbce1d1ff6p-5, 0x1.d91c78acb1b2dp-5,
    0x1.b8177ba4a68dcp-5, 0x1.8fd8936444b16p-5, 0x1.6108ef504463ap-5, 0x1.2c6d5c2eff064p-5,
    0x1.e5c6255d25edap-6, 0x1.6ab884f57c979p-6, 0x1.d375514486f1dp-7, 0x1.9465bd3112202p-8,
};

/* Weights of f(k - 4), ..., f(k + 3) that turn an integral from k - 1/2 into a sum from k. */
static const double END_WEIGHTS[] = {
    0x1.f721ef46c6e99p-15, -0x1.a2f5f0cb2373ap-11, 0x1.903e1714a47d8p-8, -0x1.ce21e28ff01b7p-5,
    0x1.ce21e28ff01b7p-5, -0x1.903e1714a47d8p-8, 0x1.a2f5f0cb2373ap-11, -0x1.f721ef46c6e99p-15,
};

#endif
