apiVersion: v1alpha1
kind: RegistryAuthConfig
name: registry.example.com
username: puller
password: ENC[AES256_GCM,data:qsw2SS/PYvK5izxYcGNLM+sauA==,iv:gLtNFBr4EZ6WP16065OGOumUpnCfhJJmRDKG6nBz8DY=,tag:XCZEpPtgGSe2DG6/6kVFgA==,type:str]
sops:
  age:
    - enc: |
        -----BEGIN AGE ENCRYPTED FILE-----
        YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBRb3JwalRWenhYMlNHVXli
        UXhZcjRFckpsN0JQbzBDQnpVWWhsWW96RjFrCk1JTy9ZR1dnTlU3bEVBWUpuWUlP
        NVFqRUlXbnBETjlsTFl3SGhKdmlwa1UKLS0tIFp0RU8yelJiVlRTZzhybHVqckFK
        ODh6enBEU0hta1lUY1N4VEljQ2pHSncKNzCANG/1ruQC/r8v4Do6nE9DJ/BBTF8D
        J/7c3G171P74Oku2nhnfLjNIdtumIglhb6c5oFhz+9DAt+kaVsOKBQ==
        -----END AGE ENCRYPTED FILE-----
      recipient: age1dzsuxzmzgaw7dlh7a67j9c8et7j52rq30gcvw2hjmqkklgdhvy2qq6esc3
  encrypted_regex: ^password$
  lastmodified: "2026-12-25T06:56:53Z"
  mac: ENC[AES256_GCM,data:jbH/3gnJ34mDigERZGQKTjVE5OdpzJDfJWJeCpUREb0zhrtWRES3djuoq1LPe9Qm/o06bquXKio1OMrlzWsWSxon6SQ9HFomw8Fe+VxPeIDLwcsuCgGmxd3Bjuu3lu+n0mL2DP5zeRUb6ty4lNm5+aQOPVLcLcPAtQmNB+l+fRw=,iv:HPD3+DhOhiVrmA4atfQp5X1Fua1cC6/m/8V/BfIGruQ=,tag:iXTn18sJQYecw3GzJGeJlQ==,type:str]
  version: 3.13.1
