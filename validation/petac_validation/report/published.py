"""What the two papers report, on their own cohorts, as they print it."""

# Dong et al. 2019, 39 FDG scans: mean ± SD. MAE in HU, NCC and PSNR in dB of the synthetic CT.
DONG_CT = ("108.9 ± 19.1", "0.854 ± 0.031", "22.3 ± 1.27")
# Table 1: ME and NMSE in percent, NCC, PSNR in dB. The brain's SD of NMSE is misprinted there as 0.0.78.
DONG_PET = {
    "whole body": ("0.12 ± 2.98", "1.36 ± 1.08", "0.988 ± 0.009", "42.6 ± 3.4"),
    "brain": ("-1.05 ± 3.94", "0.43 ± 0.78", "0.981 ± 0.014", "31.6 ± 4.1"),
    "lung": ("10.72 ± 7.71", "6.50 ± 4.17", "0.854 ± 0.067", "25.5 ± 4.9"),
    "heart": ("-0.67 ± 8.4", "1.40 ± 1.22", "0.964 ± 0.034", "27.6 ± 3.9"),
    "left kidney": ("2.45 ± 9.13", "1.41 ± 3.12", "0.975 ± 0.069", "32.3 ± 8.2"),
    "right kidney": ("3.57 ± 10.36", "1.50 ± 2.88", "0.983 ± 0.059", "31.9 ± 7.9"),
    "liver": ("-1.06 ± 7.047", "1.80 ± 2.29", "0.856 ± 0.136", "25.5 ± 5.2"),
    "lesions": ("1.07 ± 9.01", "0.91 ± 1.31", "0.972 ± 0.024", "27.9 ± 6.3"),
}
# By the noise added in percent: MAE of the synthetic CT in HU, and whole-body ME in percent.
DONG_NOISE = {
    0: ("108.4 ± 9.7", "0.12 ± 3.01"),
    5: ("115.7 ± 11.1", "0.20 ± 3.35"),
    10: ("115.7 ± 11.1", "0.21 ± 3.58"),
    20: ("116.7 ± 11.2", "0.21 ± 4.53"),
    30: ("117.3 ± 11.3", "0.22 ± 4.68"),
}

# Ma et al. 2024, 59 PSMA scans. Table 1: median (range) of NMSE in percent, PSNR in dB, MAE in percent, SSIM.
MA_SCANS = {
    "V1 (SUV)": ("13.26 (3.44, 257.37)", "26.819 (16.777, 29.211)", "3.59 (2.22, 7.25)", "0.891 (0.840, 0.911)"),
    "V2 (Nyul)": ("13.334 (3.46, 292.46)", "27.122 (16.999, 29.453)", "3.36 (2.20, 7.02)", "0.951 (0.910, 0.969)"),
}
# Tables 3 and 4, 259 lesions of 43 patients: bias, SD and RC in percent, ICC, signed-rank p.
MA_LESIONS = {
    ("V1 (SUV)", "SUVmax"): ("14.85", "23.20", "64.31", "0.880", "0.3297"),
    ("V1 (SUV)", "SUVmean"): ("13.15", "22.02", "61.04", "0.895", "0.1758"),
    ("V2 (Nyul)", "SUVmax"): ("6.33", "26.84", "74.40", "0.880", "0.7598"),
    ("V2 (Nyul)", "SUVmean"): ("5.89", "24.02", "66.58", "0.888", "0.9591"),
}
# Table 5: the p of each feature, for V1 and V2.
MA_FEATURE_P = {
    "SUVmax": {
        "Original SUVmax": ("0.000178", "0.0351"),
        "HUmean": ("0.065", "0.253"),
        "HUmax": ("0.019", "0.127"),
        "Volume, mL": ("0.273", "0.324"),
        "Site": ("0.060", "0.059"),
        "PSMA-RADS": ("0.007", "0.088"),
    },
    "SUVmean": {
        "Original SUVmean": ("0.000256", "0.0320"),
        "HUmean": ("0.154", "0.120"),
        "HUmax": ("0.035", "0.040"),
        "Volume, mL": ("0.296", "0.314"),
        "Site": ("0.075", "0.084"),
        "PSMA-RADS": ("0.032", "0.021"),
    },
}


def negated(figure: str) -> str:
    """Return a published error with petac's sign, which is the opposite of both papers'."""
    return f"+{figure[1:]}" if figure.startswith("-") else f"-{figure}"
