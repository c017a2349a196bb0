"""`study=decipher`: having read ciphered text, does a model predict more of it better under the same key?"""
