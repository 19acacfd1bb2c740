"""From stored PET values to activity and SUV."""
