from common.features.descriptor import ExtractorSettings


class RednessSettings(ExtractorSettings):
    rate_hz: int = 5

    @property
    def table_limits(self):
        return {"redness": (1, 1)}

    @property
    def frames_hz(self):
        return self.rate_hz


SETTINGS = RednessSettings
